//! Compares a verification with a warm cache to the bare check of the same signature.
//!
//! It fails if the verification costs more than [`TARGET_RATIO`] times as much, or calls the API server.

#[path = "../src/verify/tests/cluster.rs"]
mod cluster;

use std::{hint::black_box, time::Instant};

use cluster::{AUDIENCE, Cluster, Key, WEBHOOK, claims};
use jsonwebtoken::{Algorithm, DecodingKey};
use tokenrotor::verify::{Verifier, Webhook};

const TARGET_RATIO: f64 = 1.5;
/// Many short rounds that alternate the two, so that other load on the machine falls on both alike.
const ROUNDS: usize = 301;
const CALLS_PER_ROUND: u32 = 50;

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    println!("algorithm  signature  verification  ratio  network calls");
    for algorithm in [Algorithm::RS256, Algorithm::ES256] {
        runtime.block_on(compare(algorithm));
    }
}

async fn compare(algorithm: Algorithm) {
    let key = Key::generate("bench", algorithm);
    let cluster = Cluster::publishing(&[&key]);
    let builder = Verifier::builder(AUDIENCE, Webhook::validating(WEBHOOK));
    let verifier = builder.connect(cluster.client()).await.unwrap();
    cluster.state().calls.clear();

    let token = key.sign(&claims("apps"));
    let (message, signature) = token.rsplit_once('.').unwrap();
    let public = DecodingKey::from_jwk(&serde_json::from_value(key.jwk()).unwrap()).unwrap();
    let check_signature = async || {
        jsonwebtoken::crypto::verify(signature, black_box(message.as_bytes()), &public, algorithm).unwrap()
    };
    let verify = async || verifier.verify(black_box(&token), "apps").await.is_ok();

    let (mut bare, mut full) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        bare.push(microseconds_per_call(&check_signature).await);
        full.push(microseconds_per_call(&verify).await);
        // Lets any fetch in the background reach the server and be counted.
        tokio::task::yield_now().await;
    }

    let (bare, full, calls) = (median(bare), median(full), cluster.state().calls.len());
    let ratio = full / bare;
    println!("{algorithm:?}      {bare:6.1} µs  {full:9.1} µs  {ratio:5.2}  {calls:13}");
    assert_eq!(calls, 0, "a warm cache made network calls");
    assert!(ratio <= TARGET_RATIO, "a verification costs more than {TARGET_RATIO} signature checks");
}

async fn microseconds_per_call(accepts: &impl AsyncFn() -> bool) -> f64 {
    let start = Instant::now();
    for _ in 0..CALLS_PER_ROUND {
        assert!(accepts().await);
    }
    start.elapsed().as_secs_f64() * 1e6 / f64::from(CALLS_PER_ROUND)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
