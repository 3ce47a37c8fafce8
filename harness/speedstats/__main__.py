from speedstats.cli import main

main(prog_name="speedstats")
