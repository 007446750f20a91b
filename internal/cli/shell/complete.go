package shell

import (
	"io"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// completeCommand is what the scripts run, with the words typed so far. Where it
// offers nothing they offer files. They know no command, and so never go stale.
const completeCommand = "__complete"

const bashScript = `_FUNCTION() {
	mapfile -t COMPREPLY < <("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _FUNCTION PROGRAM
`

const zshScript = `#compdef PROGRAM
_FUNCTION() {
	local -a offers=(${(f)"$($words[1] __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	compset -P '--*='
	if (( $#offers )); then compadd -a offers; else _files; fi
}
if [[ $funcstack[1] == _PROGRAM ]]; then _FUNCTION; else compdef _FUNCTION PROGRAM; fi
`

const fishScript = `function _FUNCTION
	set -l words (commandline -opc)
	set -l current (commandline -ct)
	$words[1] __complete $words[2..] "$current" 2>/dev/null | string match -r '.+'
	or __fish_complete_path (string replace -r -- '^--[^=]*=' '' "$current")
end
complete -c PROGRAM -f -a '(_FUNCTION)'
`

// Windows PowerShell drops an empty argument, so a space stands for it.
const powerShellScript = `Register-ArgumentCompleter -Native -CommandName PROGRAM -ScriptBlock {
	param($current, $ast, $cursor)
	$words = @($ast.CommandElements | Where-Object { $_.Extent.EndOffset -lt $cursor } | ForEach-Object { "$_" })
	& $words[0] __complete @($words | Select-Object -Skip 1) "$current "
}
`

// CompletionCmd prints a script that completes the program's command lines.
type CompletionCmd struct {
	Shell string `arg:"" enum:"bash,zsh,fish,powershell" help:"bash, zsh, fish or powershell."`
}

// Run implements a command.
func (c *CompletionCmd) Run(env *Env) error {
	script := map[string]string{"bash": bashScript, "zsh": zshScript, "fish": fishScript, "powershell": powerShellScript}[c.Shell]
	name := env.Program()
	names := strings.NewReplacer("PROGRAM", name, "FUNCTION", strings.ReplaceAll(name, "-", "_")+"_complete")
	_, err := io.WriteString(env.Stdout, names.Replace(script))
	return err
}

// complete returns what the last of words could become.
func complete(root *kong.Node, words []string) []string {
	// Bash makes three words of --flag=value, and the other shells one.
	if n := len(words) - 1; n >= 0 && words[n] == "=" {
		words = append(words[:n:n], "")
	} else if n >= 0 && strings.HasPrefix(words[n], "--") && strings.Contains(words[n], "=") {
		words = append(words[:n:n], strings.SplitN(words[n], "=", 2)...)
	}
	words = slices.DeleteFunc(slices.Clone(words), func(word string) bool { return word == "=" })
	if len(words) == 0 {
		return nil
	}
	command, current := root, strings.TrimSpace(words[len(words)-1])
	var awaited *kong.Flag // whose value comes next
	for _, word := range words[:len(words)-1] {
		name, isFlag := strings.CutPrefix(word, "--")
		child := findCommand(command, word)
		switch {
		case awaited != nil:
			awaited = nil
		case isFlag:
			for _, owner := range []*kong.Node{root, command} {
				if flag := findFlag(owner, name); flag != nil && !flag.IsBool() {
					awaited = flag
				}
			}
		case child != nil:
			command = child
		}
	}

	offers := commandNames(command)
	switch {
	case awaited != nil:
		offers = awaited.EnumSlice()
	case strings.HasPrefix(current, "-"):
		for _, flag := range slices.Concat(command.AllFlags(true)...) {
			offers = append(offers, "--"+flag.Name)
			if flag.Tag.Negatable != "" {
				offers = append(offers, "--no-"+flag.Name)
			}
		}
	case len(command.Positional) > 0:
		offers = command.Positional[0].EnumSlice()
	}
	return slices.DeleteFunc(offers, func(offer string) bool { return offer == "" || !strings.HasPrefix(offer, current) })
}
