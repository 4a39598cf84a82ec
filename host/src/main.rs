fn main() -> std::process::ExitCode {
    pipeyard::main()
}
