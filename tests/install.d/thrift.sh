conda_forge thrift 'thrift-compiler=0.22' 'python=3.12'

if [ ! -e "$servers/thrift-python/installed" ]; then
  echo "installing Apache Thrift for Python"
  "$servers/thrift/bin/python" -m venv --clear "$servers/thrift-python"
  "$servers/thrift-python/bin/pip" install --quiet 'thrift==0.22.0'
  touch "$servers/thrift-python/installed"
fi
