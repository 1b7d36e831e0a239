//! Which servers in a document lead to the token's cluster, and which CA each is to have.

use super::obstacle::Obstacle;
use crate::delivery::{
    Address, Endpoints, Server,
    document::{Connection, Document},
    receipt::{Fingerprint, Receipt},
};

pub struct KnownServers<'a> {
    pub endpoints: &'a Endpoints,
    /// The server that a Secret of the operator's own would get.
    pub default: Server,
    pub confirmed: Option<Address>,
    pub last: &'a Receipt,
    /// The operator has written the document whole before.
    pub was_ours: bool,
    /// The Secret has no server yet, and gets the default.
    pub is_new: bool,
}

/// Which CA a connection is to have.
pub enum WantedCa<'a> {
    /// The Secret's owner chose the stored CA, so it stays.
    Owners,
    /// The operator keeps the CA equal to the cluster's, which is `None` if the server is publicly trusted.
    Following(Option<&'a str>),
}

impl KnownServers<'_> {
    /// The connection whose user gets the token, and all the connections of that user.
    pub fn choose<'d>(
        &self,
        document: &'d Document,
    ) -> Result<(&'d Connection, Vec<&'d Connection>), Obstacle> {
        let all = || document.connections.iter();
        let is_confirmed = |it: &&Connection| self.confirmed.as_ref() == Some(&it.address);
        let is_known = |it: &&Connection| is_confirmed(it) || self.leads_to_the_cluster(&it.address);
        let mut chosen = Vec::from_iter(all().filter(is_confirmed));
        if chosen.is_empty() {
            chosen.extend(all().filter(is_known));
        }
        let Some(first) = chosen.first() else {
            return Err(Obstacle::UnknownServer(all().map(|it| it.address.clone()).collect()));
        };
        let Some(login) = chosen.iter().find(|it| it.user.is_some()) else {
            return Err(Obstacle::NoUser(first.address.clone()));
        };
        if chosen.iter().any(|it| it.user.is_some() && it.user != login.user) {
            return Err(Obstacle::SeveralUsers(login.address.clone()));
        }
        let of_that_user = Vec::from_iter(all().filter(|it| it.user == login.user));
        match of_that_user.iter().find(|it| !is_known(it)) {
            Some(other) => Err(Obstacle::SharedUser(other.address.clone())),
            None => Ok((login, of_that_user)),
        }
    }

    /// While the public address cannot be read, an address that has had a token before counts as the cluster's.
    fn leads_to_the_cluster(&self, address: &Address) -> bool {
        let has_had_a_token = match &self.last.credential {
            Some(placed) => placed.servers.contains_key(address),
            None => self.was_ours,
        };
        self.endpoints.at(address).is_some() || (self.endpoints.is_in_doubt() && has_had_a_token)
    }

    pub fn ca_for<'s>(&'s self, connection: &Connection, stored: Option<&'s str>) -> WantedCa<'s> {
        let (address, fingerprint) = (&connection.address, Fingerprint::of_ca(stored));
        let server = self.endpoints.at(address);
        // A gateway that has no CA is publicly trusted, whatever the cluster is.
        if server.is_none() && stored.is_none() {
            return WantedCa::Owners;
        }
        let wanted = server.unwrap_or(&self.default).ca.as_deref();
        let was_following = match &self.last.credential {
            Some(placed) => placed.servers.get(address).is_some_and(|ca| ca.as_ref() == Some(&fingerprint)),
            None => self.was_ours || (self.is_new && stored.is_none()),
        };
        if was_following && self.endpoints.is_in_doubt() && !address.is_in_cluster() {
            return WantedCa::Following(stored);
        }
        let follows = was_following || fingerprint == Fingerprint::of_ca(wanted);
        if follows { WantedCa::Following(wanted) } else { WantedCa::Owners }
    }
}
