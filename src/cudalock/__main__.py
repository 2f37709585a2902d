from cudalock.cli import run

run()
