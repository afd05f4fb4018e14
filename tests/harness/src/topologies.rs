//! Redis Sentinel and Redis Cluster deployments.
