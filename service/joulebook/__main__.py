from joulebook.interfaces.cli.main import main

main()
