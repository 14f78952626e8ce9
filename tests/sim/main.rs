//! The promises, checked on the simulated fleet. One binary, so that it links once.
#![cfg(all(feature = "sim", not(target_arch = "wasm32")))]

mod determinism;
mod expiry;
mod faults;
mod formats;
mod gate;
mod geography;
mod hot_key;
mod purge;
mod races;
mod shield;
mod slices;
mod streaming;
mod support;
mod values;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
