// Workload is the program in the tests' pods, and in every pod's sandbox. With
// no flags it waits for SIGTERM, and then exits at once.
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	listen := flag.String("listen", "", "answer HTTP requests at this address with the pod's name")
	ignore := flag.Bool("ignore-sigterm", false, "run until killed")
	flag.Parse()

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	if *listen != "" {
		go func() {
			log.Fatal(http.ListenAndServe(*listen, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				fmt.Fprint(w, os.Getenv("HOSTNAME"))
			})))
		}()
	}
	for range signals {
		if !*ignore {
			return
		}
	}
}
