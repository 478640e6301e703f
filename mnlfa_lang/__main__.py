from mnlfa_lang.cli.main import main

raise SystemExit(main())
