from fraudbatch.cli import main

main(prog_name="fraudbatch")
