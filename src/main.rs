fn main() -> std::process::ExitCode {
    crabtalk::cli::main()
}
