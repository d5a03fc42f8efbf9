// Goroutines that make garbage, on as many threads as the node has CPUs.
package main

import (
	"fmt"
	"sync"
)

func main() {
	var group sync.WaitGroup
	for worker := 0; worker < 8; worker++ {
		group.Add(1)
		go func() {
			defer group.Done()
			for round := 0; round < 10; round++ {
				words := map[string]int{}
				for i := 0; i < 100000; i++ {
					words[fmt.Sprint(i)]++
				}
			}
		}()
	}
	group.Wait()
}
