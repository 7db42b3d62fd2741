from anyshape._cli import main

main()
