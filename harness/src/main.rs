fn main() -> std::process::ExitCode {
    stressrun::cli::main()
}
