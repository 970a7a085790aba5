//! Gives the daemon its allocator settings, wherever it is built.
//!
//! jemalloc reads them from a symbol, which Rust could export only with `unsafe`. So it comes from one line of C.

#[cfg(feature = "cli")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Freed memory goes back to the system after one second instead of ten. Threads keep only a few small blocks, and
    // share four arenas, however many cores there are.
    const SETTINGS: &str = "dirty_decay_ms:1000,narenas:4,tcache_max:1024,tcache_nslots_small_max:32";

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
