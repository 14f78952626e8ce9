//! The simulator's tests in which 32-bit sizes, hashes or floating point could matter, as wasm under Node.
#![cfg(all(feature = "sim", target_arch = "wasm32"))]

#[path = "sim/determinism.rs"]
mod determinism;
#[path = "sim/formats.rs"]
mod formats;
#[path = "sim/streaming.rs"]
mod streaming;
#[allow(dead_code)]
#[path = "sim/support.rs"]
mod support;
#[path = "sim/values.rs"]
mod values;

use wasm_bindgen::prelude::wasm_bindgen;
use wasm_bindgen_test::wasm_bindgen_test;

#[wasm_bindgen(module = "node:child_process")]
extern "C" {
    type Output;

    #[wasm_bindgen(js_name = execFileSync)]
    fn run(program: &str, arguments: Vec<String>) -> Output;

    #[wasm_bindgen(method, js_name = toString)]
    fn text(this: &Output) -> String;
}

/// Asks the native build, since totals written down here would change with every change to the read path.
#[wasm_bindgen_test]
fn a_seed_gives_the_same_totals_as_it_does_natively() {
    let manifest = concat!("--manifest-path=", env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let arguments = ["test", "--quiet", manifest, "--test=sim", "--", "--nocapture", "determinism::"];
    let output = run(env!("CARGO"), arguments.map(String::from).into()).text();
    let native = output.lines().find_map(|line| Some(line.split_once("totals: ")?.1));
    assert_eq!(native, Some(&*format!("{:?}", determinism::eventful(1, 1))));
}
