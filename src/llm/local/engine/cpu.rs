//! Which of llama.cpp's kernels this processor can run, and on how many threads.

use anyhow::{Result, ensure};
use llama_cpp_sys_2 as sys;

/// The kernels that llama.cpp is linked with, and that every other set extends.
const BASELINE: &str = if cfg!(target_arch = "x86_64") { "avx2" } else { "neon" };

/// A further copy of llama.cpp's CPU back end, which `build/kernels.rs` compiles.
struct Kernels {
    name: &'static str,
    is_supported: fn() -> bool,
    register: unsafe extern "C" fn() -> sys::ggml_backend_reg_t,
}

/// The fastest first.
const KERNELS: &[Kernels] = &include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

pub fn check_cpu() -> Result<()> {
    #[cfg(target_arch = "x86_64")]
    let features = [
        ("AVX2", is_x86_feature_detected!("avx2")),
        ("BMI2", is_x86_feature_detected!("bmi2")),
        ("F16C", is_x86_feature_detected!("f16c")),
        ("FMA", is_x86_feature_detected!("fma")),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let features: [(&str, bool); 0] = [];

    let missing: Vec<&str> =
        features.iter().filter(|(_, has)| !has).map(|(name, _)| *name).collect();
    ensure!(
        missing.is_empty(),
        "local models need a CPU with {}; use another provider on this machine",
        missing.join(" and ")
    );
    Ok(())
}

/// Puts the fastest kernels in place of the baseline, and names them. `CRABTALK_KERNELS` names the
/// only set to consider. No model may be loaded yet.
pub fn install_kernels() -> &'static str {
    let only = std::env::var("CRABTALK_KERNELS").ok();
    let mut allowed = KERNELS.iter().filter(|it| only.as_ref().is_none_or(|only| only == it.name));
    let Some(kernels) = allowed.find(|kernels| (kernels.is_supported)()) else { return BASELINE };
    // SAFETY: the processor has their instructions, and nothing uses the baseline yet.
    unsafe {
        sys::ggml_backend_unload(sys::ggml_backend_cpu_reg());
        sys::ggml_backend_register((kernels.register)());
    }
    kernels.name
}

/// Threads wait for each other by spinning, so one that has to share its core stalls them all.
/// Two on one physical core only compete for its vector units.
pub fn free_cores() -> u32 {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    let free = (allowed as f32 * (1.0 - busy_share().unwrap_or(0.0))).round() as usize;
    sysinfo::System::physical_core_count().unwrap_or(allowed).min(free).clamp(1, 16) as u32
}

/// The share of the machine's processors that other threads keep busy. Linux counts those that want
/// to run right now, which takes 5 ms where measuring their use would take 200.
fn busy_share() -> Option<f32> {
    let stat = std::fs::read_to_string("/proc/stat").ok()?;
    let processors = stat.lines().skip(1).take_while(|line| line.starts_with("cpu")).count();
    let running = |_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        let load = std::fs::read_to_string("/proc/loadavg").ok()?;
        load.split([' ', '/']).nth(3)?.parse::<u32>().ok()
    };
    let others = (0..5).filter_map(running).min()?.saturating_sub(1);
    Some(others as f32 / processors.max(1) as f32)
}
