version: "2"

run:
  timeout: 15m
  build-tags: [grpcnotrace, curl, realnodes, browser]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/sluice/sluice]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    # Bugs.
    - bodyclose
    - containedctx
    - durationcheck
    - errorlint
    - exhaustive
    - forcetypeassert
    - gocheckcompilerdirectives
    - makezero
    - nilerr
    - nilnesserr
    - noctx
    - reassign
    - rowserrcheck
    - sqlclosecheck
    - wastedassign
    # Security.
    - bidichk
    - gosec
    # Structure.
    - depguard
    - forbidigo
    - gochecknoinits
    - gocognit
    - unparam
    # Plain, current Go.
    - copyloopvar
    - errname
    - gocritic
    - intrange
    - misspell
    - modernize
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - usestdlibvars

  settings:
    depguard:
      rules:
        proto:
          files: ["**/proto/**"]
          list-mode: strict
          allow: [$gostd, google.golang.org/]
        base:
          files: ["${config-path}/internal/base/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/sluice/sluice/proto
            - github.com/sluice/sluice/internal/base
          deny:
            - {pkg: github.com/sluice/sluice, desc: "every program shares these packages, so they depend on the API alone"}
            - {pkg: k8s.io/client-go, desc: the server links no Kubernetes client}
        agent-and-client:
          files: ["${config-path}/agent/**", "${config-path}/client/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/sluice/sluice/proto
            - github.com/sluice/sluice/internal/base
          deny:
            - {pkg: github.com/sluice/sluice, desc: "the agent reaches handlers only through its own interface"}
            - {pkg: k8s.io/, desc: neither knows anything of Kubernetes}
        agent-internals:
          files: ["${config-path}/internal/agent/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/sluice/sluice/proto
            - github.com/sluice/sluice/internal/base
            - github.com/sluice/sluice/internal/agent
            - github.com/sluice/sluice/internal/kubeclient
          deny:
            - {pkg: github.com/sluice/sluice, desc: "a program's packages import no other program's"}
        handlers:
          files: ["${config-path}/handlers/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/sluice/sluice/proto
            - github.com/sluice/sluice/handlers
            - github.com/sluice/sluice/internal/base
            - github.com/sluice/sluice/internal/kubeclient
          deny:
            - {pkg: github.com/sluice/sluice, desc: handlers depend on the API and its validation alone}
            - {pkg: google.golang.org/grpc, desc: handlers also run with no server}
        # Inside handlers/internal, each layer imports only those before it.
        handlers-model:
          files: ["${config-path}/handlers/internal/record/**", "${config-path}/handlers/internal/model/**", "${config-path}/handlers/internal/wake/**", "${config-path}/handlers/internal/metrics/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/handlers/internal/plan, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/kube, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/report, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/halt, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/snapshot, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/placement, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/replace, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/workload, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/drain, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/gate, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/removal, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/action, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/kinds, desc: imports run downwards}
        handlers-plan-and-kube:
          files: ["${config-path}/handlers/internal/plan/**", "${config-path}/handlers/internal/kube/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/handlers/internal/plan, desc: these meet only in model}
            - {pkg: github.com/sluice/sluice/handlers/internal/kube, desc: these meet only in model}
            - {pkg: github.com/sluice/sluice/handlers/internal/report, desc: these meet only in model}
            - {pkg: github.com/sluice/sluice/handlers/internal/halt, desc: these meet only in model}
            - {pkg: github.com/sluice/sluice/handlers/internal/snapshot, desc: these meet only in model}
            - {pkg: github.com/sluice/sluice/handlers/internal/placement, desc: these meet only in model}
            - {pkg: github.com/sluice/sluice/handlers/internal/replace, desc: these meet only in model}
            - {pkg: github.com/sluice/sluice/handlers/internal/workload, desc: these meet only in model}
            - {pkg: github.com/sluice/sluice/handlers/internal/drain, desc: these meet only in model}
            - {pkg: github.com/sluice/sluice/handlers/internal/gate, desc: these meet only in model}
            - {pkg: github.com/sluice/sluice/handlers/internal/removal, desc: these meet only in model}
            - {pkg: github.com/sluice/sluice/handlers/internal/action, desc: these meet only in model}
            - {pkg: github.com/sluice/sluice/handlers/internal/kinds, desc: these meet only in model}
        handlers-helpers:
          files: ["${config-path}/handlers/internal/report/**", "${config-path}/handlers/internal/halt/**", "${config-path}/handlers/internal/snapshot/**", "${config-path}/handlers/internal/placement/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/handlers/internal/replace, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/workload, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/drain, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/gate, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/removal, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/action, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/kinds, desc: imports run downwards}
        handlers-engines:
          files: ["${config-path}/handlers/internal/replace/**", "${config-path}/handlers/internal/workload/**", "${config-path}/handlers/internal/drain/**", "${config-path}/handlers/internal/gate/**", "${config-path}/handlers/internal/removal/**", "${config-path}/handlers/internal/nodestate/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/handlers/internal/drain, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/gate, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/removal, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/action, desc: imports run downwards}
            - {pkg: github.com/sluice/sluice/handlers/internal/kinds, desc: imports run downwards}
        handlers-action:
          files: ["${config-path}/handlers/internal/action/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/handlers/internal/kinds, desc: imports run downwards}
        queue:
          files: ["**/internal/server/queue/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/sluice/sluice/proto
            - github.com/sluice/sluice/internal/server/queue
            - github.com/sluice/sluice/internal/server/timeline
            - github.com/sluice/sluice/internal/base/clock
            - github.com/sluice/sluice/internal/base/spec
          deny:
            - {pkg: github.com/sluice/sluice, desc: the state machine is the centre; adapters import it}
            - {pkg: database/sql, desc: SQL belongs to internal/server/sqlstore}
            - {pkg: google.golang.org/grpc, desc: gRPC belongs to internal/server}
        sqlstore:
          files: ["**/internal/server/sqlstore/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/internal/server$, desc: imports point inwards}
            - {pkg: google.golang.org/grpc, desc: gRPC belongs to internal/server}
        server:
          files: ["**/internal/server/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/internal/cli, desc: imports point inwards}
            - {pkg: github.com/sluice/sluice/agent, desc: the server and the agent meet only in the API}
            - {pkg: github.com/sluice/sluice/internal/agent, desc: the server and the agent meet only in the API}
            - {pkg: github.com/sluice/sluice/handlers, desc: the server and the agent meet only in the API}
            - {pkg: k8s.io/client-go, desc: the server holds no cluster's credentials}
            - {pkg: github.com/sluice/sluice/internal/kubeclient, desc: the server holds no cluster's credentials}
        console:
          files: ["**/internal/server/console/**"]
          deny:
            - {pkg: github.com/sluice/sluice/internal/server, desc: "it is only a client of the API, so that the gate decides for it too"}
        cli:
          files: ["${config-path}/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/sluice/sluice/internal/server, desc: a program's packages import no other program's}
            - {pkg: github.com/sluice/sluice/internal/agent, desc: a program's packages import no other program's}
        sql:
          files: [$all, "!$test", "!**/internal/server/**", "!**/cmd/sluice-server/**", "!${config-path}/test/**"]
          deny:
            - {pkg: github.com/sluice/sluice/internal/server/sqlstore, desc: only the server links a SQL driver}
            - {pkg: github.com/jackc/pgx, desc: only the server links a SQL driver}
            - {pkg: modernc.org/sqlite, desc: only the server links a SQL driver}
        product:
          files: [$all, "!$test", "!${config-path}/test/**"]
          deny:
            - {pkg: github.com/sluice/sluice/test, desc: test code stays out of the programs}
        everywhere:
          deny:
            - {pkg: k8s.io/client-go/kubernetes/fake, desc: a fake enforces neither PDBs nor preconditions; use test/harness}
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    exhaustive:
      default-signifies-exhaustive: true
      ignore-constants: ['_UNSPECIFIED$']
    forbidigo:
      analyze-types: true
      forbid:
        - {pattern: '^testing\.(T|B|F|TB|common)\.Skip', msg: a missing component fails the test}
        - {pattern: '^print(ln)?$', msg: left over from debugging}
    gocognit:
      min-complexity: 30
    gosec:
      excludes:
        - G104 # errcheck does this.
        - G115 # Counts of pods and nodes go into the API's int32 fields everywhere.
        - G304 # Reading the file that a flag names is the point.
        - G404 # Jitter and seeded tests; tokens come from crypto/rand.
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      enable-default-rules: true
      rules:
        - {name: exported, arguments: [disable-stuttering-check]}
        - {name: context-as-argument, arguments: [{allow-types-before: "*testing.T,testing.TB,TB,harness.TB"}]}
        - {name: file-length-limit, arguments: [{max: 600}]}
        - name: use-any

  exclusions:
    generated: strict
    presets: [std-error-handling]
    rules:
      # Tests start programs, write files and hold made-up secrets by design.
      - {path: '(^test/|_test\.go$)', linters: [gosec]}
      - {path: '_test\.go$', linters: [gocognit, noctx, unparam]}
