//! The real binary and the public interface, on real programs. One executable is quicker to link than many.

mod agent;
mod assumptions;
mod bisect;
mod causes;
mod causes_environment;
mod cgroup;
mod check;
mod compare;
mod doctor;
mod failures;
mod hostile;
mod late_threads;
mod library;
mod manual;
mod merge;
mod python;
mod readme;
mod report;
mod resume;
mod rights;
mod run;
mod semaphores;
mod shared_memory;
mod specimens;
mod support;
mod uv;
