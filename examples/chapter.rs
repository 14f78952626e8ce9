//! Prints the totals of a chapter of the demo page, as JSON.
//!
//! `cargo run --example chapter -- playground "seed=7&isolates=64" 20` runs for 20 simulated seconds.

use herdgate::{
    policy::{Span, Time},
    sim::demo::Run,
};
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let name = args.next().ok_or("usage: chapter NAME [QUERY [SECONDS]]")?;
    let mut run = Run::new(&name, &args.next().unwrap_or_default())
        .ok_or("no such chapter: the names are the data-chapter values in www/index.html")?;
    let seconds =
        args.next().map_or(Ok(30), |text| text.parse()).map_err(|_| "SECONDS must be a whole number")?;
    run.run_until(Time(0) + Span::secs(seconds));
    println!("{}", serde_json::to_string(&run.totals())?);
    Ok(())
}
