package agent

import (
	"fmt"
	"strings"
)

// sudoOptions are the options that the replacement for sudo supports. They are parsed by hand, because package flag
// takes no combined letters such as -iu, and the libraries that do import net.
type sudoOptions struct {
	user                  string
	keepEnv, login, shell bool
	// kept are the variables that the command gets even without keepEnv.
	kept []string
}

var sudoLetters = map[string]string{
	"user": "u", "preserve-env": "E", "login": "i", "shell": "s",
	"set-home": "H", "non-interactive": "n", "stdin": "S", "validate": "v", "reset-timestamp": "k",
}

// parseSudo parses the options at the start of args, and returns the remaining arguments.
func parseSudo(args []string) (o sudoOptions, rest []string, _ error) {
	o.user = "root"
	o.kept = []string{"TERM", "LANG", "TZ"}
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		arg := args[0]
		args = args[1:]
		if arg == "--" {
			break
		}
		letters := arg[1:]
		if long, isLong := strings.CutPrefix(arg, "--"); isLong {
			name, value, hasValue := strings.Cut(long, "=")
			if name == "preserve-env" && hasValue {
				o.kept = append(o.kept, strings.Split(value, ",")...)
				continue
			}
			letters = sudoLetters[name]
			if letters == "u" {
				letters += value
			}
		}
		switches, user, hasUser := strings.Cut(letters, "u")
		if letters == "" || strings.Trim(switches, "EisHnSvk") != "" {
			return o, nil, fmt.Errorf("this stand-in for sudo has no option %s; it has -u, -E, -i and -s", arg)
		}
		o.keepEnv = o.keepEnv || strings.Contains(switches, "E")
		o.login = o.login || strings.Contains(switches, "i")
		o.shell = o.shell || strings.Contains(switches, "s")
		if hasUser && user == "" && len(args) == 0 {
			return o, nil, fmt.Errorf("%s needs a user's name after it", arg)
		}
		if hasUser && user == "" {
			o.user = args[0]
			args = args[1:]
		} else if hasUser {
			o.user = user
		}
	}
	return o, args, nil
}
