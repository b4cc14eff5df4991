// Command olm-validator runs the Operator Framework's validators on each bundle folder that it is given.
//
// Unlike their own command, it exits with 1 if any of them reports an error.
package main

import (
	"fmt"
	"os"

	"github.com/operator-framework/api/pkg/manifests"
	"github.com/operator-framework/api/pkg/validation"
)

// The removed APIs are looked for as of this version.
const kubernetesVersion = "1.37.0"

var validators = validation.DefaultBundleValidators.WithValidators(
	validation.ObjectValidator,
	validation.OperatorHubV2Validator,
	validation.StandardCapabilitiesValidator,
	validation.StandardCategoriesValidator,
	validation.GoodPracticesValidator,
	validation.AlphaDeprecatedAPIsValidator,
)

func main() {
	folders := os.Args[1:]
	if len(folders) == 0 {
		fmt.Fprintln(os.Stderr, "usage: olm-validator BUNDLE_FOLDER...")
		os.Exit(2)
	}
	failed := false
	for _, folder := range folders {
		if !validate(folder) {
			failed = true
		}
	}
	if failed {
		os.Exit(1)
	}
}

// validate prints what the validators find, and reports whether the bundle is free of errors.
func validate(folder string) bool {
	bundle, err := manifests.GetBundleFromDir(folder)
	if err != nil {
		fmt.Printf("%s: cannot be loaded: %v\n", folder, err)
		return false
	}
	objects := append(bundle.ObjectsToValidate(), map[string]string{"k8s-version": kubernetesVersion})
	errors, warnings := 0, 0
	for _, result := range validators.Validate(objects...) {
		for _, finding := range append(result.Errors, result.Warnings...) {
			fmt.Printf("%s: %v\n", folder, finding)
		}
		errors += len(result.Errors)
		warnings += len(result.Warnings)
	}
	fmt.Printf("%s: %d errors, %d warnings\n", folder, errors, warnings)
	return errors == 0
}
