//! Keeps the process small at rest, and its heap steady under load. Only Linux with glibc needs it.

/// Sets glibc's allocator up. Call it before there is a second thread.
pub fn tune() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        const MB: i32 = 1 << 20;
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(64) as i32;
        // Left alone, it returns a large request's buffers to the kernel and faults them in again
        // for the next, and opens eight heaps a core, each of which keeps its own spare pages.
        let settings = [
            (libc::M_MMAP_THRESHOLD, MB),
            (libc::M_TRIM_THRESHOLD, 4 * MB),
            (libc::M_ARENA_MAX, cores + 1),
        ];
        for (setting, value) in settings {
            // SAFETY: it takes no pointers.
            unsafe { libc::mallopt(setting, value) };
        }
    }
}

/// Lets go of what the work so far needed and an idle process does not: freed heap, and the pages of
/// the program itself. Those stay in the page cache, so using them again reads no disk.
pub fn shrink() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap_or_default();
        let program = std::fs::read_link("/proc/self/exe").unwrap_or_default();
        let untouched = untouched_mappings(&maps, &program.to_string_lossy());
        drop(maps);
        // SAFETY: `malloc_trim` takes no pointers, and locks what it touches. The ranges stay mapped
        // while the program runs and are exact copies of its file, so no byte in them changes.
        unsafe {
            libc::malloc_trim(0);
            for range in untouched {
                libc::madvise(range.start as *mut _, range.len(), libc::MADV_DONTNEED);
            }
        }
    }
}

/// The read-only mappings of `file` that neither relocation nor a debugger has written to.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn untouched_mappings(smaps: &str, file: &str) -> Vec<std::ops::Range<usize>> {
    let address = |hex| usize::from_str_radix(hex, 16).ok();
    let (mut found, mut mapping) = (Vec::new(), None);
    for line in smaps.lines() {
        let mut words = line.split_ascii_whitespace();
        match (words.next().unwrap_or_default(), words.next().unwrap_or_default()) {
            ("Anonymous:" | "Swap:", kilobytes) if kilobytes != "0" => mapping = None,
            ("VmFlags:", _) => found.extend(mapping.take()),
            (span, "r--p" | "r-xp") if !file.is_empty() && line.ends_with(file) => {
                mapping =
                    span.split_once('-').and_then(|(from, to)| Some(address(from)?..address(to)?));
            }
            _ => {}
        }
    }
    found
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use super::*;

    #[test]
    fn only_pages_that_the_programs_file_can_give_back_are_let_go() {
        let mapping = |span, mode, file, anonymous, swap| {
            format!(
                "{span} {mode} 0 fe:00 7  {file}\nAnonymous: {anonymous} kB\nSwap: {swap} kB\nVmFlags: rd\n"
            )
        };
        let smaps = [
            mapping("10-20", "r-xp", "/my bin/crabtalk", 0, 0),
            mapping("20-30", "r--p", "/my bin/crabtalk", 4, 0),
            mapping("30-40", "r--p", "/my bin/crabtalk", 0, 4),
            mapping("40-50", "rw-p", "/my bin/crabtalk", 0, 0),
            mapping("50-60", "r--p", "/model.gguf", 0, 0),
            mapping("60-70", "r--p", "/my bin/crabtalk", 0, 0),
        ];
        assert_eq!(
            untouched_mappings(&smaps.concat(), "/my bin/crabtalk"),
            [0x10..0x20, 0x60..0x70]
        );
    }
}
