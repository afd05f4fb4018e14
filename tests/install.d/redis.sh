conda_forge redis-7 'redis-server=7.0'
conda_forge redis-8 'redis-server=8'
conda_forge valkey 'valkey-server=9'
