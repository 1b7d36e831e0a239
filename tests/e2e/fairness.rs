//! No tenant, outage or input holds up the revocation of another.
