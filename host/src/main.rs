fn main() -> std::process::ExitCode {
    dsh::cli::main()
}
