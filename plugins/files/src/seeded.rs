//! Settings that make property tests quick and repeatable.

use proptest::test_runner::{Config, RngSeed};

pub fn config() -> Config {
    Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
