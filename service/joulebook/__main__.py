from joulebook.cli.main import main

main()
