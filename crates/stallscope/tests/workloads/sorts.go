// Sorts permutations and checks each, until a file named `stop` appears. It is linked by the C linker, which
// puts other code before Go's.
package main

// static int zero(void) { return 0; }
import "C"

import (
	"fmt"
	"math/rand"
	"os"
	"sort"
)

//go:noinline
func sortsRightly(length int) bool {
	numbers := rand.Perm(length)
	sort.Ints(numbers)
	for place, number := range numbers {
		if number != place {
			return false
		}
	}
	return true
}

func main() {
	fmt.Println("ready")
	wrong := int(C.zero())
	for _, err := os.Stat("stop"); err != nil; _, err = os.Stat("stop") {
		if !sortsRightly(50000) {
			wrong++
		}
	}
	fmt.Println(wrong, "wrong")
}
