//! The operator notices when its view of the cluster is out of date.
