package shell

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// A Checker is a command that can find fault with its settings before it
// starts anything. That is all that runs under --check-config.
type Checker interface{ CheckSettings() error }

// commonFlags belong to every command.
type commonFlags struct {
	Config      string `placeholder:"FILE" help:"TOML file whose keys are these flags. A variable such as HOLDFAST_DIR wins over it, and a flag over both."`
	CheckConfig bool   `help:"Check the settings, and start nothing."`
}

// A line is a command line, and the settings that complete it.
//
// Kong's Parse, Validate and Run look methods up by name. That alone makes the
// linker keep every exported method in the program, a tenth of holdfast-agent,
// so this file takes their last steps itself.
type line struct {
	*kong.Context
	common  commonFlags
	sources map[*kong.Flag]source
}

// trace matches args to a new Grammar. Mistakes are left for settle to report.
func trace[Grammar any](p Program, args []string) *line {
	l := &line{sources: map[*kong.Flag]source{}}
	parser := kong.Must(new(Grammar),
		kong.Name(p.Name), kong.Description(p.Description), kong.Embed(&l.common),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		kong.TypeMapper(reflect.TypeFor[netip.Addr](), kong.MapperFunc(decodeAddr)),
		kong.ValueFormatter(helpWithDefault))
	if len(args) > 0 && args[0] == "help" {
		args = append(slices.Clone(args[1:]), "--help")
	} else if slices.Equal(args, []string{"--version"}) {
		args = []string{"version"}
	}
	l.Context, _ = kong.Trace(parser, args) // its error is in the Context
	return l
}

// Parse returns the checked Grammar that args would run if no variable were set.
func Parse[Grammar any](p Program, args []string) (*Grammar, error) {
	l := trace[Grammar](p, args)
	err := l.settle(func(string) (string, bool) { return "", false })
	return l.Model.Target.Addr().Interface().(*Grammar), err
}

// Model returns all the commands and flags of a Grammar.
func Model[Grammar any](p Program) *kong.Node { return trace[Grammar](p, nil).Model.Node }

// node is the chosen command, or the program if there is none.
func (l *line) node() *kong.Node { return cmp.Or(l.Selected(), l.Model.Node) }

// settle fills the chosen command in, and checks it.
func (l *line) settle(lookupEnv func(string) (string, bool)) error {
	if err := l.applyArgs(); err != nil {
		return l.misuse(err)
	}
	if err := l.applyVariables(lookupEnv); err != nil {
		return Usage(err)
	}
	if err := l.applyFile(); err != nil {
		return err
	}
	if err := l.checkValues(); err != nil {
		return l.misuse(err)
	}
	if c, ok := l.node().Target.Addr().Interface().(Checker); ok {
		if err := c.CheckSettings(); err != nil {
			if l.common.Config != "" {
				err = fmt.Errorf("with %s: %w", l.common.Config, err)
			}
			return l.misuse(err)
		}
	}
	return nil
}

func (l *line) misuse(err error) error {
	return Usage(Hint(err, "see %s --help", l.node().FullPath()))
}

func (l *line) applyArgs() error {
	if l.Error != nil {
		return l.Error
	}
	if err := l.Reset(); err != nil {
		return err
	}
	if _, err := l.Apply(); err != nil {
		return err
	}
	for _, step := range l.Path {
		if flag := step.Flag; flag != nil {
			if isSecret(flag) {
				return fmt.Errorf("--%s would show a secret to every user of this host: set %s, or use --%[1]s-file", flag.Name, variable(flag))
			}
			l.sources[flag] = source{fromArgs, "--" + flag.Name}
		}
	}
	if node := l.node(); !node.Leaf() {
		return fmt.Errorf("expected one of %s", strings.Join(commandNames(node), ", "))
	}
	return nil
}

// checkValues enforces the tags required, enum and xor.
func (l *line) checkValues() error {
	var missing []string
	for _, flag := range l.node().Flags {
		from, given := l.sources[flag]
		if !given {
			if flag.Required {
				missing = append(missing, flag.Summary())
			}
			continue
		}
		// An empty --dir, as from an unset shell variable, would be the working directory.
		if flag.Required && flag.Target.Kind() == reflect.String && flag.Target.Len() == 0 {
			return fmt.Errorf("%s must not be empty", from.where)
		}
		if err := checkEnum(flag.Value, from.where); err != nil {
			return err
		}
		if rival := l.rival(flag); rival != nil {
			return fmt.Errorf("%s and %s can't be used together", from.where, l.sources[rival].where)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("missing flags: %s", strings.Join(missing, ", "))
	}
	for _, arg := range l.node().Positional {
		if !arg.Set && arg.Required {
			missing = append(missing, arg.Summary())
		} else if err := checkEnum(arg, arg.Summary()); arg.Set && err != nil {
			return err
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("expected %q", strings.Join(missing, " "))
	}
	return nil
}

func checkEnum(v *kong.Value, where string) error {
	if got := v.Target.String(); v.Enum != "" && !v.EnumMap()[got] {
		return fmt.Errorf("%s must be one of %s, not %q", where, strings.Join(v.EnumSlice(), ", "), got)
	}
	return nil
}

// rival returns a flag that has been given and that excludes this one.
func (l *line) rival(flag *kong.Flag) *kong.Flag {
	for _, other := range l.node().Flags {
		_, given := l.sources[other]
		if given && other != flag && slices.ContainsFunc(flag.Xor, func(group string) bool { return slices.Contains(other.Xor, group) }) {
			return other
		}
	}
	return nil
}

func commandNames(node *kong.Node) (names []string) {
	for _, child := range node.Children {
		if !child.Hidden {
			names = append(names, child.Name)
		}
	}
	return names
}

func findCommand(parent *kong.Node, name string) *kong.Node {
	for _, child := range parent.Children {
		if child.Name == name {
			return child
		}
	}
	return nil
}

func findFlag(command *kong.Node, name string) *kong.Flag {
	for _, flag := range command.Flags {
		if flag.Name == name {
			return flag
		}
	}
	return nil
}
