//! The real binary and the public interface, on real programs. One executable is quicker to link than many.

mod agent;
mod assumptions;
mod bisect;
mod causes;
mod causes_environment;
mod check;
mod compare;
mod doctor;
mod failures;
mod hostile;
mod library;
mod manual;
mod merge;
mod python;
mod readme;
mod report;
mod resume;
mod run;
mod specimens;
mod support;
