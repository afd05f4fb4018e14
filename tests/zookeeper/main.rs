//! The ledger on ZooKeeper and replicated objects, on real three-node ensembles.

mod conforms;
