//! The ledger on ZooKeeper and replicated objects, on real three-node ensembles. An ensemble is
//! costly, so each test runs several cases on one.

mod conforms;
mod cost;
mod ledger;
mod objects;
mod outages;
mod processes;
