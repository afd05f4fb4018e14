//! The ledger and replicated objects, on a real ZooKeeper ensemble.
