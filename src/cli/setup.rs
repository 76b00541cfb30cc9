//! First run.
