from everwas.cli import main

main()
