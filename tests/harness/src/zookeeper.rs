//! A ZooKeeper ensemble.
