from convloom.cli.app import main

main()
