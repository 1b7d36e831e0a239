//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run. `PROPTEST_RNG_SEED` chooses others.
pub fn seeded(cases: u32) -> Config {
    let config = Config::with_cases(cases);
    let rng_seed = match config.rng_seed {
        RngSeed::Random => RngSeed::Fixed(6060),
        chosen => chosen,
    };
    Config { rng_seed, failure_persistence: None, ..config }
}
