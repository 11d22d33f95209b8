from xcluster_cli.main import main

main()
