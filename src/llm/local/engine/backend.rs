//! Starts llama.cpp on first use, if this CPU can run it, and listens to its log.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use anyhow::{Result, anyhow, ensure};
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_sys_2 as sys;

thread_local! {
    /// llama.cpp's calls fail without a reason, which it gives only in its log.
    static FIRST_ERROR: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn backend() -> Result<&'static LlamaBackend> {
    static BACKEND: OnceLock<Result<LlamaBackend, String>> = OnceLock::new();
    check_cpu()?;
    let backend = BACKEND.get_or_init(|| {
        // SAFETY: `log` lives for ever and takes no user data.
        unsafe { sys::llama_log_set(Some(log), std::ptr::null_mut()) };
        LlamaBackend::init().map_err(|error| error.to_string())
    });
    backend.as_ref().map_err(|error| anyhow!("llama.cpp did not start: {error}"))
}

/// The kernels are compiled for these instructions, with no fallback.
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

/// `error`, or the better reason that llama.cpp has logged on this thread.
pub fn explain(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!(FIRST_ERROR.take().unwrap_or_else(|| error.to_string()))
}

unsafe extern "C" fn log(level: sys::ggml_log_level, text: *const c_char, _: *mut c_void) {
    // SAFETY: llama.cpp passes a C string that outlives the call.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    tracing::trace!(target: "llama.cpp", "{}", text.trim_end());
    if level == sys::GGML_LOG_LEVEL_ERROR {
        let reason = text.split_once(": ").map_or(&*text, |(_function, reason)| reason);
        let _ = FIRST_ERROR.try_with(|first| {
            first.borrow_mut().get_or_insert_with(|| reason.trim_end().to_owned());
        });
    }
}
