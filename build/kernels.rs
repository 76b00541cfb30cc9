//! Compiles llama.cpp's CPU back end again for newer processors, so that one static binary can choose
//! at run time. Each copy becomes one object whose only global symbol is its entry point: otherwise the
//! linker could hand a function with the newer instructions to code that runs everywhere.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

struct Kernels {
    arch: &'static str,
    name: &'static str,
    /// For CMake.
    options: &'static [(&'static str, &'static str)],
    /// What the processor must have, as Rust names it.
    features: &'static [&'static str],
}

/// The fastest first.
const KERNELS: [Kernels; 4] = [
    Kernels {
        arch: "x86_64",
        name: "avx512",
        options: &[("GGML_AVX512", "ON"), ("GGML_AVX512_VNNI", "ON")],
        features: &["avx512f", "avx512cd", "avx512vl", "avx512dq", "avx512bw", "avx512vnni"],
    },
    Kernels {
        arch: "x86_64",
        name: "avxvnni",
        options: &[("GGML_AVX_VNNI", "ON")],
        features: &["avxvnni"],
    },
    Kernels {
        arch: "aarch64",
        name: "i8mm",
        options: &[("GGML_CPU_ARM_ARCH", "armv8.2-a+dotprod+fp16+i8mm")],
        features: &["dotprod", "fp16", "i8mm"],
    },
    Kernels {
        arch: "aarch64",
        name: "dotprod",
        options: &[("GGML_CPU_ARM_ARCH", "armv8.2-a+dotprod+fp16")],
        features: &["dotprod", "fp16"],
    },
];

/// Writes their list to `kernels.rs`. It is empty outside a release for Linux.
pub fn build() -> Result<(), Box<dyn Error>> {
    let (out, arch) = (PathBuf::from(env::var("OUT_DIR")?), env::var("CARGO_CFG_TARGET_ARCH")?);
    let is_wanted =
        env::var("PROFILE")? == "release" && env::var("CARGO_CFG_TARGET_OS")? == "linux";
    let detect =
        if arch == "x86_64" { "is_x86_feature_detected" } else { "is_aarch64_feature_detected" };
    let mut list = String::new();
    for kernels @ Kernels { name, features, .. } in
        KERNELS.iter().filter(|it| is_wanted && it.arch == arch)
    {
        let entry = format!("crabtalk_kernels_{name}");
        compile(kernels, &entry, &out.join(name))?;
        let checks: Vec<_> =
            features.iter().map(|it| format!("std::arch::{detect}!({it:?})")).collect();
        writeln!(
            list,
            "Kernels {{ name: {name:?}, is_supported: || {}, register: {{
                unsafe extern \"C\" {{ fn {entry}() -> sys::ggml_backend_reg_t; }}
                {entry}
            }} }},",
            checks.join(" && ")
        )?;
    }
    Ok(fs::write(out.join("kernels.rs"), format!("[{list}]"))?)
}

fn compile(kernels: &Kernels, entry: &str, folder: &Path) -> Result<(), Box<dyn Error>> {
    let baseline = fs::read_to_string(env::var("DEP_LLAMA_ROOT")? + "/build/CMakeCache.txt")?;
    let setting = |key: &str| {
        let line = baseline.lines().find(|line| line.split(':').next() == Some(key));
        line.and_then(|line| Some(line.split_once('=')?.1)).ok_or(format!("llama.cpp has no {key}"))
    };
    let mut cmake = cmake::Config::new(setting("CMAKE_HOME_DIRECTORY")?);
    for part in ["COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP"] {
        cmake.define(format!("LLAMA_BUILD_{part}"), "OFF");
    }
    for option in ["BUILD_SHARED_LIBS", "GGML_NATIVE", "GGML_OPENMP"] {
        cmake.define(option, "OFF");
    }
    for option in ["GGML_SSE42", "GGML_AVX", "GGML_AVX2", "GGML_BMI2", "GGML_F16C", "GGML_FMA"] {
        cmake.define(option, "ON");
    }
    for (option, value) in kernels.options {
        cmake.define(option, value);
    }
    // A unique symbol cannot be made local.
    cmake.cxxflag("-fno-gnu-unique");
    cmake.profile("Release").out_dir(folder).build_target("ggml-cpu").build();

    let object = folder.join("kernels.o");
    run(Command::new(setting("CMAKE_LINKER")?)
        .args(["-r", "--force-group-allocation", "--whole-archive", "-o"])
        .args([&object, &folder.join("build/ggml/src/libggml-cpu.a")]))?;
    run(Command::new(setting("CMAKE_OBJCOPY")?)
        .arg(format!("--redefine-sym=ggml_backend_cpu_reg={entry}"))
        .arg(format!("--keep-global-symbol={entry}"))
        .arg(&object))?;
    if fs::read(&object)?.windows(11).any(|name| name == b".init_array") {
        return Err(format!("the {} kernels would run code at every start", kernels.name).into());
    }
    run(Command::new(setting("CMAKE_AR")?)
        .arg("rcs")
        .arg(folder.join(format!("lib{entry}.a")))
        .arg(&object))?;
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=static={entry}");
    Ok(())
}

fn run(command: &mut Command) -> Result<(), Box<dyn Error>> {
    if command.status()?.success() { Ok(()) } else { Err(format!("{command:?} failed").into()) }
}
