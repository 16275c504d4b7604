from handrail._cli.app import main

main()
