from streamkpi.cli.main import main

main()
