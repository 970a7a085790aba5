//! Gives the daemon its allocator settings, wherever it is built.
//!
//! jemalloc reads them from a symbol, which Rust could export only with `unsafe`. So it comes from one line of C.

#[cfg(feature = "cli")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Freed memory goes back to the system after one second instead of ten, and threads hoard only small blocks.
    const SETTINGS: &str = "dirty_decay_ms:1000,tcache_max:4096";

    let source = std::path::Path::new(&std::env::var("OUT_DIR")?).join("allocator.c");
    std::fs::write(&source, format!("const char *_rjem_malloc_conf = {SETTINGS:?};\n"))?;
    for object in cc::Build::new().file(source).try_compile_intermediates()? {
        println!("cargo::rustc-link-arg-bins={}", object.display());
    }
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

#[cfg(not(feature = "cli"))]
fn main() {}
