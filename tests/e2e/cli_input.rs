//! Files past a limit get a quick refusal.
