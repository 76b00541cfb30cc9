//! Starts llama.cpp on first use, if this CPU can run it, and listens to its log.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::{LlamaBackendDevice, LlamaBackendDeviceType, list_llama_ggml_backend_devices};
use llama_cpp_sys_2 as sys;

use super::{ContextPlan, Memory, cpu};

/// Video memory that is left to the driver and the desktop.
const VIDEO_MARGIN: u64 = 768 << 20;

thread_local! {
    /// llama.cpp's calls fail without a reason, which it gives only in its log.
    static FIRST_ERROR: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub fn backend() -> Result<&'static LlamaBackend> {
    started().map(|(backend, _)| backend)
}

/// With the name of the CPU's kernels.
fn started() -> Result<&'static (LlamaBackend, &'static str)> {
    static STARTED: OnceLock<Result<(LlamaBackend, &str), String>> = OnceLock::new();
    cpu::check_cpu()?;
    let started = STARTED.get_or_init(|| {
        // SAFETY: `log` lives for ever and takes no user data.
        unsafe {
            sys::llama_log_set(Some(log), std::ptr::null_mut());
            sys::mtmd_helper_log_set(Some(log), std::ptr::null_mut());
        }
        let kernels = cpu::install_kernels();
        LlamaBackend::init().map(|backend| (backend, kernels)).map_err(|error| error.to_string())
    });
    started.as_ref().map_err(|error| anyhow!("llama.cpp did not start: {error}"))
}

/// The ones that llama.cpp uses: the cards, or else what is built into the processor.
fn gpus() -> Vec<LlamaBackendDevice> {
    let mut devices = backend().map(|_| list_llama_ggml_backend_devices()).unwrap_or_default();
    let kind = match devices.iter().any(|it| it.device_type == LlamaBackendDeviceType::Gpu) {
        true => LlamaBackendDeviceType::Gpu,
        false => LlamaBackendDeviceType::IntegratedGpu,
    };
    devices.retain(|device| device.device_type == kind);
    devices
}

/// The video memory that is free now, and none of the host's. It may have to start a driver.
pub fn video_memory() -> Memory {
    let gpus = gpus();
    let is_built_in = |it: &LlamaBackendDevice| it.device_type != LlamaBackendDeviceType::Gpu;
    Memory {
        host: 0,
        video: gpus.iter().map(|gpu| (gpu.memory_free as u64).saturating_sub(VIDEO_MARGIN)).sum(),
        is_shared: cfg!(target_os = "macos") || gpus.iter().any(is_built_in),
    }
}

/// Such as `CPU (avx2, 4 threads)`.
pub fn device(plan: &ContextPlan, threads: u32) -> String {
    let ContextPlan { gpu_layers, layers, .. } = *plan;
    if gpu_layers == 0 {
        let kernels = started().map_or("", |(_, kernels)| kernels);
        return format!("CPU ({kernels}, {threads} thread{})", if threads == 1 { "" } else { "s" });
    }
    let names: Vec<_> =
        gpus().iter().map(|it| format!("{} {}", it.backend, it.description)).collect();
    format!("{} ({gpu_layers} of {layers} layers)", names.join(" and "))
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
