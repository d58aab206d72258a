//! Links a release with its rarely run code set apart.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=rare-code.ld");
    let is = |name: &str, value: &str| var(name).is_ok_and(|found| found == value);
    if is("CARGO_CFG_TARGET_OS", "linux")
        && is("PROFILE", "release")
        && let Ok(folder) = var("CARGO_MANIFEST_DIR")
    {
        println!("cargo::rustc-link-arg-bins=-T{folder}/rare-code.ld");
    }
}
