fn main() -> std::process::ExitCode {
    xprof::main()
}
