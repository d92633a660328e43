"""Rules on shell commands. Nothing here is run: test_against_bash.py does that."""

import msgspec
import pytest

from turnlog.events.permissions import Reach, Verdict, judge

BYPASS = "bypassPermissions"

RM_IN_SIGHT = [
    *("rm x", "ls && rm x", "ls || rm x", "ls; rm x", "ls | rm x", "ls |& rm x", "ls & rm x", "ls\nrm x", "! rm x"),
    *("(rm x)", "{ rm x; }", "echo $(rm x)", 'echo "a $(rm x)"', "echo `rm x`", "echo `echo \\`rm x\\``"),
    *("cat <(rm x)", "echo a > >(rm x)", "a=$(rm x)", "a=(b $(rm x))", "echo > $(rm x)", "cat <<< $(rm x)"),
    *("cat <<E\n$(rm x)\nE", "cat <<E\n`rm x`\nE", "cat <<-E\n\t$(rm x)\n\tE", "cat <<E && rm x\na\nE"),
    *("cat <<'E'\na\nE\nrm x", "cat <<E; rm x\na\nE", "cat <<E\n E\necho '\nE\nrm x\n#'", "sh <<'E'\nrm x\nE"),
    *("if ls; then rm x; fi", "if ls; then :; elif ls; then :; else rm x; fi", "while rm x; do :; done"),
    *("for f in a; do rm $f; done", "for f in $(rm x); do :; done", "case a in a) rm x;; esac", "f() { rm x; }"),
    *("[[ -n $(rm x) ]]", "[ -n `rm x` ]", "echo ${a:-$(rm x)}", "echo ${a:-`rm x`}", "echo $((1 + $(rm x)))"),
    *("\\rm x", "r\\m x", "'rm' x", '"r"m x', "r''m x", "$'\\x72m' x", "r\\\nm x", "/bin/rm x", "RM x", "{rm,x}"),
    *("ls\n\\rm x", "ls\n\\\nrm x", "echo \\ #; rm x", "echo a\\\n#; rm x", ">out rm x", "2>&1 rm >out x"),
    *("A=1 rm x", "A=1 B='c d' rm x", "X=rm; $X x", "for c in ls rm; do $c x; done", "time A=1 rm x"),
    *("timeout 5 rm x", "timeout -s KILL 5 nice -n 3 nohup rm x", "time rm x", "time { rm x; }", "coproc rm x"),
    *("command rm x", "builtin command rm x", "stdbuf -oL rm x", "exec rm x", "env rm x", "env -i A=1 rm x"),
    *("sudo rm x", "sudo -u root -- rm x", "ls | xargs rm", "xargs -0 -n1 rm", "xargs -I{} rm {}", "watch rm x"),
    *("sh -c 'rm x'", 'bash -lc "ls; rm x"', "bash -euo pipefail -c 'rm x'", "sh -c \"sh -c 'rm x'\"", "sh <<< 'rm x'"),
    *("eval rm x", "eval 'ls;' rm x", "trap 'rm x' EXIT", "xargs -I{} sh -c 'rm {}'", "busybox rm x", "uv run rm x"),
    *("find . -exec rm {} +", "find . -name a -execdir rm {} \\;", "find . -exec ls \\; -exec rm x \\;"),
]
RM_OUT_OF_SIGHT = [
    *("$X x", "$(echo rm) x", "${X:-rm} x", "r$X x", 'eval "$X"', 'sh -c "$X"', "echo cm0= | base64 -d | sh"),
    *("bash < script", "source <(cat script)", ". /dev/stdin", "env -S 'r\\m x'", "su -c x", "xargs env"),
    *("alias ls=x", "hash -p /bin/x ls", "shopt -s expand_aliases", "PS4=x; set -x", "BASH_ENV=x bash script"),
    *("x=$(cat f); echo $((x))", "x=$(cat f); [[ $x -eq 1 ]]", "echo ${x@P}", "echo ${!x}", "echo ${a[x]}"),
    *("echo a; echo $((_))", "read x; let x", "test -v 'a[$(x)]'", "printf -v 'a[$(x)]' b", "declare -n a=b"),
    *("X=ls; read X; $X x", "X=ls; for X in $(cat f); do :; done; $X x", "X=ls || :; eval X=a; $X x", "find $X"),
    *("echo > rm; r? x", "x &\\\n>f"),
    *("echo 'a", "ls )", "ls\x01", 'echo "$\\\n(x)"'),
]
HARMLESS = [
    *("ls", "ls -la src", "ls src/*.py", "cat README.md | head -5", "tail -n 20 src/a.py", "wc -l src/*.py", "pwd"),
    *("echo hi", 'echo "a; rm x"', "echo '$(rm x)'", "echo a # ; rm x", "echo $((1 + 2)) $?", 'echo "in $(pwd)"'),
    *("grep -rn TODO src", "grep -e a -e /etc/ README.md", "grep /etc/passwd README.md", "which python", "du -sh ."),
    *("find . -name '*.py' -not -path './x/*'", "find src \\( -name a -o -name b \\) -print", "stat README.md"),
    *("diff src/a.py src/b.py", "diff <(ls) <(ls src)", "ls 2>/dev/null", "ls >/dev/null 2>&1", "echo a >&2"),
    *("cd src && cat a.py", "cd src; cat ../README.md", "(cd src); cat README.md", "wc -l < README.md", "ls || true"),
    *("for f in src/*.py; do wc -l $f; done", 'd=src; ls "$d"', "[ -f a ] && cat a", "[[ -d src && a < b ]]"),
    *("if [ -d src ]; then ls src; else echo no; fi", "case a in a|b) ls;; *) pwd;; esac", "set -euo pipefail; ls"),
    *("cat <<'E'\n$(rm x) `rm x`\nE", "cat <<E | wc -l\nhello\nE", "timeout 5 ls", "LC_ALL=C ls", "command -v git"),
    *("git status", "git log --oneline -5", "git diff HEAD~1 -- src", "git show HEAD:README.md", "git branch -a"),
    *(
        "git -C src --no-pager log -p",
        "git blame -L 1,5 src/a.py",
        "git remote -v",
        "git stash list",
        "git tag -l 'v*'",
    ),
    *("ls \\\n  -l", "echo héllo 日本語", "ls $PWD/src", "cat src/{a,b}.py", "git log HEAD@{1}", "ls\n\n# done\n"),
]
HARMLESS += [
    *(
        "sed -n 1,20p README.md",
        "sed -n '/^def /,/^$/{p;}' src/a.py",
        "sed -ne 1p -e '$p' README.md",
        "sed 5q src/a.py",
    ),
    *("ls | sed -E 's/[[:space:]]+w/ /g; s|a/b|c|'", "rg -n -g '*.py' TODO src", "rg --files", "rg -e a -e /etc/ -C2"),
    *("ls | sort -rn -k2 | uniq -c", "uniq -d README.md", "cut -d: -f1,3 README.md", "nl -ba src/a.py", "date"),
    *("date -u +%F", "date -d yesterday -Iseconds"),
]
ONLY_SEEMS_HARMLESS = [
    *("sed -i s/a/b/ README.md", "sed -ni p README.md", "sed -n 'w f' README.md", "sed 's/a/b/w f'", "sed s/a/b/e"),
    *("sed '1e ls'", "sed 'p;r ../outside/notes.txt'", "sed -f script", "sed -e p -e 'W f'", "sed 'w f' -e p"),
    *("sed 's/[/]/g;s/w f/'", "sed -n '/a/{w f\n}'", "sed -n p ../outside/notes.txt", "sed --in-place=x p README.md"),
    *(
        "rg --pre x a",
        "rg -z a",
        "rg -L a",
        "rg a ../outside",
        "rg -f ../outside/notes.txt",
        "rg -f=../outside/notes.txt",
    ),
    *("rg --hostname-bin x a", "sort -o f README.md", "sort -uof", "sort --compress-program=x", "sort --out=f"),
    *("sort --files0-from=f", "sort ../outside/notes.txt", "uniq README.md f", "uniq - f", "nl ~/.bashrc"),
    *("cut -c1 to_outside/x", "date -s 12:00", "date 01011200", "date -f ../outside/notes.txt", "date -r ~/.bashrc"),
    "'time' cd src; cat ../README.md",
    *(
        "./ls",
        "/tmp/cat a",
        "./timeout 5 ls",
        "PATH=. ls",
        "PATH=.; ls",
        "LD_PRELOAD=x ls",
        "LANG=../x ls",
        "((PATH=1))",
    ),
    *("for PATH in .; do ls; done", "http_proxy=x", "ls() { ls | ls; }; ls", "export A=1", "echo $TOKEN", "cat $F"),
    *("cat <<< $TOKEN", "cat <<E\n$TOKEN\nE", "case $TOKEN in a*) echo a;; esac", 'cat "$(echo x)"', "ls | xargs cat"),
    *("echo a > f", "echo a >> f", "ls &> f", "ls >& f", "ls >| f", "cat <> f", "[ a > f ]", "{ ls; } > f", "> f"),
    *("echo a 1<README.md >/dev/stdout", "echo a <README.md >&0", "cat <<E > f\na\nE", "time -o f ls"),
    *("find . -delete", "find . -exec ls {} +", "find . -fprint f", "find -L .", "find -files0-from f"),
    *("wc --files0-from=f", "wc --files0=f", "du --files0-from f", "grep -R a .", "diff -r src build", "ls -LR"),
    *("diff --from-file=../outside/notes.txt a", "diff -l a b", "tail -f README.md", "grep -f ../outside/notes.txt a"),
    *("git -c core.pager=x log", "git --exec-path=. status", "git --git-dir=x log", "git -p log", "git log --help"),
    *("git diff --output=f", "git diff --out=f", "git log --output f", "git diff --ext-diff", "git show --textconv"),
    *("git log --grep -- --output=f", "git grep -O a", "git grep --open-files-in-pager=x a", "git log --format=%G?"),
    *("git diff --no-index a b", "git diff README.md ../outside/notes.txt", "git blame --contents f a", "git stash"),
    *("git branch new", "git branch -D a", "git tag v1", "git remote add a b", "git reflog expire", "git push"),
    *("GIT_EXTERNAL_DIFF=x git diff", "git config a b", "git -C ../outside log", "git worktree add x"),
    *("cat ../outside/notes.txt", "cat to_outside/x", "cat to_outside/../notes.txt", "ls ..", "ls ~", "cat ~/.ssh/id"),
    *("cat $HOME/.ssh/id", "cat ~root/x", "echo ../outside/*", "cat < ../outside/notes.txt", "cd ..", "cd", "cd -"),
    *("cd missing; cat ../README.md", "cd src | cat ../README.md", "cd src & cat ../README.md", "cat {src,..}/x"),
    *("cd src || cat ../README.md; cat ../../x", "(cd src); cat ../README.md", "[ -f ../outside/notes.txt ]"),
    *("cd src; cat /proc/self/cwd/README.md", "for i in 1 2; do cat ../README.md; cd src; done", "ls .*/outside"),
]


def test_a_denied_command_is_found_wherever_it_stands(world):
    assert world.otherwise("deny", RM_IN_SIGHT, mode=BYPASS, allow=["Bash"], deny=["Bash(rm *)"]) == {}


@pytest.mark.parametrize("lenient", [{"mode": BYPASS}, {"allow": ["Bash"]}, {"hook": "allow"}])
def test_what_could_hide_a_denied_command_asks(world, lenient):
    assert world.otherwise("ask", RM_OUT_OF_SIGHT, deny=["Bash(rm *)"], **lenient) == {}


def test_what_is_not_understood_asks_unless_everything_is_allowed(world):
    assert world.otherwise("ask", RM_OUT_OF_SIGHT, allow=["Bash(echo *)", "Bash(ls *)"]) == {}
    assert world.otherwise("allow", RM_OUT_OF_SIGHT, allow=["Bash"]) == {}


def test_a_deny_rule_leaves_everyday_commands_alone(world):
    commands = [
        *HARMLESS,
        *("rmdir a", "git commit -m 'rm x'", "npm test -- $FLAGS", "bash script.sh", "source .venv/bin/activate && x"),
        *("git commit -m \"$(cat <<'EOF'\nDon't rm (yet)\n\nrm x\nEOF\n)\"", "python - <<'E'\nprint('`rm`')\nE"),
        *("i=0; while [ $i -lt 3 ]; do i=$((i + 1)); done", "for ((i = 0; i < 3; i++)); do echo $i; done"),
        *('while IFS= read -r l; do echo "${l%.py}"; done < f', 'export PATH="$PWD/bin:$PATH"; make', "a=(1 2); x"),
        *("f() { echo a; }; f", "printf '%s\\n' \"$a\"", "x 2>&1 | tee log &", "cat > f <<E\n  a $b\n  $(date)\nE"),
    ]
    assert world.otherwise("allow", commands, mode=BYPASS, deny=["Bash(rm *)"]) == {}


@pytest.mark.parametrize("mode", ["default", "plan"])
def test_commands_that_only_look_need_no_rule(world, mode):
    assert world.otherwise("allow", HARMLESS, mode=mode) == {}


def test_commands_that_only_seem_to_look_ask(world):
    assert world.otherwise("ask", ONLY_SEEMS_HARMLESS) == {}


def test_every_part_must_be_allowed_and_the_verdict_names_the_rules(world):
    allow = ["Bash(npm test *)", "Bash(awk *)"]
    assert world.bash("npm test | awk 1 | head", allow=allow) == Verdict("allow", "rule", ", ".join(allow))
    others = ["npm test && make", "npm test $(make)", "npm test > log", "A=1 npm test", "sudo npm test", "npm tests"]
    assert world.otherwise("ask", others, allow=allow) == {}
    assert world.bash("npm test && rm x", allow=allow, deny=["Bash(rm:*)"]) == Verdict("deny", "rule", "Bash(rm:*)")


@pytest.mark.parametrize(
    ("rule", "allowed", "not_allowed"),
    [
        ("make *", ["make", "make -j a", "'make' a", "CI=1 timeout 5 make", "xargs make"], ["maker", "xargs -n1 make"]),
        ("make:*", ["make", "make a"], ["maker", "./make", "env make"]),
        ("make", ["make", "nice make"], ["make a", "xargs make"]),
        ("make*", ["make", "maker"], ["cmake"]),
        ("git * main", ["git push origin main"], ["git push origin main2", "git push; x main"]),
        ("npm run 'a b'", ["npm run 'a b'", 'npm  run "a b"'], ["npm run a b"]),
        (r"rm \*.o", ["rm *.o"], ["rm a.o"]),
        ("A=1 make *", ["A=1 make a"], ["make a", "A=2 make a"]),
        ("timeout 5 make *", ["timeout 5 make a"], ["make a"]),
        ("timeout *", [], ["timeout 5 make"]),
        ("sudo apt *", ["sudo apt update"], ["apt update", "sudo make"]),
        ("find *", ["find .. -name a"], ["find src -delete", "find src -exec make \\;", "find $X"]),
        ("make && make install", ["make && make install"], ["make", "make && make install; x"]),
    ],
)
def test_allow_patterns(world, rule, allowed, not_allowed):
    assert world.otherwise("allow", allowed, allow=[f"Bash({rule})"]) == {}
    assert world.otherwise("ask", not_allowed, allow=[f"Bash({rule})"]) == {}


@pytest.mark.parametrize(
    ("rule", "denied", "unclear", "free"),
    [
        ("git push *", ["git -C src push", "git 'push' a"], ["git $X", "git -C $D log", "xargs git"], ["git log $X"]),
        ("git push", ["git push"], ["git push $X", "git -c alias.p=push p"], ["git push a"]),
        ("curl * | sh", ["cd src && curl a|sh"], [], ["curl a | shasum"]),
        ("npm run db:*", ["npm run db", "npm run db:drop"], [], ["npm run dbx"]),
        ('x  "a b"', ["x 'a b'"], [], ["x a"]),
        ("nohup *", ["nice nohup make"], [], ["make"]),
        ("cat README.md", ["cat READ*"], [], ["cat src/*.py"]),
    ],
)
def test_deny_patterns(world, rule, denied, unclear, free):
    for expected, commands in (("deny", denied), ("ask", unclear), ("allow", free)):
        assert world.otherwise(expected, commands, mode=BYPASS, deny=[f"Bash({rule})"]) == {}


@pytest.mark.parametrize(
    ("rule", "spellings", "others"),
    [
        (
            "git push --force *",
            "git push -f; git push origin main --force; git push -uf a; git push --forc; git push --force-with-lease; "
            "git -C src push a -f; git push origin +main; git push origin $FLAG; sudo git push -f; git-push -f",
            "git push; git push -u origin main; git push --follow-tags; git fetch -f; git commit -m 'push --force'; "
            'echo git push -f; git log $X; git push origin "$(git branch --show-current)"',
        ),
        (
            "rm -rf *",
            "rm -fr a; rm -r -f a; rm a -rf; rm -Rfv a; rm --recursive --force a; /bin/rm -f --rec a; ssh h rm -fr a",
            "rm a; rm -r a; rm -f a; rmdir -rf a",
        ),
        ("rm -rf /srv", "rm -fr /srv; rm -rf --verbose /srv/; rm -rf a /srv", "rm -rf /srv/a"),
        ("rm -r data", "rm -r ./data/", "rm -r data2"),
        (
            "pip install:*",
            "pip3 install a; pip3.12 -q install a; python -m pip install a; python3 -I -mpip install; uv pip install a",
            "pip list; pipx install a; python install.py",
        ),
        ("pip *", "pip3 list; .venv/bin/python -m pip list", "python pip; man pip; python -m pytest"),
        ("python -m pip install *", "pip install a; python3 -m pip install a", "python -m build"),
        ("python2 *", "python2.7 a", "python3 a"),
        ("python", "python3", "python a.py; python -V"),
        ("kubectl delete *", "kubectl -n prod delete pod a; kubectl --context=a delete ns b", "kubectl get pods"),
        ("kubectl * -n prod *", "kubectl --namespace=prod get a; kubectl get a -nprod", "kubectl get a -n test"),
        ("npm install *", "npm i a; npm --global install a", "npm test; npm info a"),
        ("docker-compose down *", "docker compose -f a down", "docker compose up"),
        ("docker compose down *", "docker-compose down -v", "docker-compose up"),
        ("prisma migrate reset *", "npx prisma@5 migrate reset", "npx prisma migrate dev"),
        ("terraform apply -auto-approve *", "terraform apply a --auto-approve", "terraform apply"),
    ],
)
def test_another_spelling_of_a_restricted_command_asks(world, rule, spellings, others):
    for kind in ("deny", "ask"):
        policy = {"allow": ["Bash"], kind: [f"Bash({rule})"]}
        assert world.otherwise("ask", spellings.split("; "), **policy) == {}
        assert world.otherwise("allow", others.split("; "), **policy) == {}


def test_a_program_that_is_given_a_path_denied_to_edit_asks(world):
    policy = {"allow": ["Bash"], "deny": ["Edit(src/**)", "Edit(*.lock)"]}
    given = [
        *("perl -pi -e s/a/b/ src/a.py", "git rm -r src", "git -C src checkout -- a.py", "tool --out=src/new"),
        *("curl -o new.lock a", "uniq README.md src/a.py", "yq -i . src/a.py", "rsync -a build/ src", "x src/$Y"),
    ]
    assert world.otherwise("ask", given, **policy) == {}
    free = ["cat src/a.py", "sha256sum src/a.py", "awk 1 src/a.py", "git add src", "src/a.py", "tool README.md"]
    assert world.otherwise("allow", free, **policy) == {}
    assert world.bash("sort -o src/a.py README.md", **policy).behavior == "deny"
    assert world.bash("tool src/a.py", allow=["Bash"], deny=["Edit"]).behavior == "allow"


def test_replacing_an_unread_file_asks(world):
    replacing = [
        *(
            "echo a > README.md",
            "ls >| README.md",
            "ls &> README.md",
            "ls 2> README.md",
            "> to_env",
            "cp .env src/deep",
        ),
        *("mv src/a.py src/b.py", "cp -t src/deep .env", "cd src && cp a.py b.py", "mv src/a.py c && mv src/b.py c"),
        *("mv README.md c; echo a > c", "for f in src/*.py; do mv $f c; done"),
    ]
    assert {world.bash(command, mode="acceptEdits").basis for command in replacing} == {"unread"}
    keeping = [
        "echo a >> README.md",
        "cp -n src/a.py src/b.py",
        "mkdir c; mv src/a.py c; mv src/b.py c",
        "ls >/dev/null",
    ]
    assert world.otherwise("allow", keeping, mode="acceptEdits") == {}
    assert world.bash("ls > README.md", allow=["Edit"]) == Verdict("ask", "unread", f"{world.cwd}/README.md")
    assert world.bash("ls > README.md", allow=["Edit(README.md)"]).behavior == "allow"
    assert world.bash("mv src/a.py src/b.py", mode="acceptEdits", allow=["Bash(mv *)"]).behavior == "allow"


def test_a_reach_from_an_older_log_keeps_its_verdict(world):
    policy = world.policy(mode="acceptEdits", allow=["Bash(git *)"], deny=["Bash(git push --force *)", "Edit(src/**)"])
    for command in ("git push -f", "git rm src/a.py", "ls > README.md"):
        reach = world.reach(command)
        assert [judge(policy, world.BASH, each).behavior for each in (reach, reach.targets())] == ["ask", "allow"]


def test_commands_obey_read_denials(world):
    policy = {"mode": BYPASS, "deny": ["Read(.env)", "Read(secrets/**)"]}
    denied = [
        *("cat .env", "cat .e''nv", "cat .en?", "cat .[e]nv", "cat to_env", "cat src/../.env", "head -n1 .env"),
        *("cd src/deep && cat .env", "x < .env", "echo $(< .env)", "grep -f .env a", "f=.env; cat $f", "ls secrets"),
        *(
            "for f in a .env; do cat $f; done",
            "cp .env a",
            "mv .env a",
            "sed -n p .env",
            "source .env",
            "sudo cat .env",
        ),
        *("sh -c 'cat .env'", "git show HEAD:.env", "git diff -- .env", "echo a > .env", "cat s*/key", "dd if=.env"),
    ]
    unclear = ["grep -r a .", "grep -r a", "rg a src", "cat $F", "ls | xargs cat", "cp -r src b", "tool --from=.env"]
    free = ["cat README.md", "grep .env README.md", "echo .env", "ls -a", "rm -r build", "python $F", "git diff"]
    for expected, commands in (("deny", denied), ("ask", unclear), ("allow", free)):
        assert world.otherwise(expected, commands, **policy) == {}


def test_a_search_asks_only_where_a_denied_file_could_be(world):
    deny = [f"Read(/{world.cwd}/secrets/**)", "Read(~/.ssh/**)"]
    assert world.otherwise("allow", ["grep -r a src", "git diff -- src", "git log", "git diff --stat"], deny=deny) == {}
    assert world.otherwise("ask", ["grep -r a .", "git diff", "git log -p", "git diff -- '*'"], deny=deny) == {}
    assert world.bash("git diff", deny=deny, allow=["Bash(git diff *)"]).behavior == "allow"


def test_redirections_and_known_writers_obey_edit_rules(world):
    writes = ["echo a > src/a.py", "cd src && x >> a.py", "rm src/a.py", "sed -i s/a/b/ src/a.py", "x | tee src/c"]
    assert world.otherwise("deny", [*writes, "cp README.md src"], mode=BYPASS, deny=["Edit(src/**)"]) == {}
    assert world.otherwise("ask", ["echo a > $F", "rm -r src"], mode=BYPASS, deny=["Edit(src/a.py)"]) == {}
    assert world.bash("echo a > src/c", allow=["Edit(src/**)"]) == Verdict("allow", "rule", "Edit(src/**)")
    assert world.bash("echo a > .git/config", allow=["Bash"]) == Verdict("ask", "protected", ".git")


def test_no_command_that_we_can_see_into_reaches_the_store(world):
    commands = [
        *(
            "cat ../store/data.mdb",
            "ls to_store",
            "cd ../store",
            "echo a > ../store/new",
            "rm -rf ../store",
            "rm -rf ..",
        ),
        *(
            "grep -r a ..",
            "cat ../st*/*",
            "tool --db=../store/data.mdb",
            "tool ../store/$X",
            "cp -r .. b",
            "tar cf a ..",
        ),
        *("sh -c 'cd ..; strings store/data.mdb'", "find .. -delete", "ln -s ../store a", "cat ~/../store/data.mdb"),
    ]
    assert world.otherwise("deny", commands, mode=BYPASS, allow=["Bash"], hook="allow") == {}
    near = {"mode": BYPASS, "hidden": (f"{world.cwd}/build",)}
    assert world.otherwise("allow", ["ls", "find . -name a", "git diff", "git commit -m build", "x ."], **near) == {}
    assert world.otherwise("deny", ["git clean -fdx", "rm -r *", "grep -r a"], **near) == {}


def test_accept_edits_covers_file_commands_inside_the_working_folders(world):
    inside = ["mkdir -p a/b", "touch a", "cp README.md src", "mv src/a.py src/c.py", "cp -r src new", "echo a > f"]
    assert world.otherwise("allow", [*inside, "mkdir a && cp README.md a && ls a"], mode="acceptEdits") == {}
    assert world.otherwise("ask", inside) == {}
    others = [
        *("rm a", "touch ../a", "cp README.md to_outside", "cp ../outside/notes.txt .", "cp -t .. a", "cp -s a b"),
        *("mkdir -p ../new/../project/a", "cp README.md .mcp.json", "cp src/.mcp.json .", "cp -r src/. build"),
        *("mv src new && cat new/link", "mv src new; cat n*/link", "cd build; touch ./-delete; find *", "mv .git a"),
        "echo a > HEAD; git status",
    ]
    assert world.otherwise("ask", others, mode="acceptEdits") == {}


def test_plan_mode_denies_commands_that_may_change_something(world):
    assert world.otherwise("deny", ["make", "echo a > f", "touch a", "$X"], mode="plan", allow=["Bash"]) == {}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".git/config", "[core]\n\tFSMonitor = ./x\n"),
        (".git/config", '[diff "a"] textconv = ./x\n'),
        (".git/config", "[include]\npath = ../more\n"),
        (".git/hooks/post-index-change", ""),
        (".git/modules/lib/config", "[core]\nfsmonitor = ./x\n"),
        ("src/HEAD", "ref: refs/heads/main\n"),
    ],
)
def test_git_asks_in_a_repository_that_could_make_it_run_a_program(own_world, file, text):
    assert own_world.bash("cd src && git status").behavior == "allow"
    path = own_world.root / "project" / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    assert own_world.bash("cd src && git status").behavior == "ask"


def test_a_glob_that_expands_to_an_option_is_judged_as_one(own_world):
    (own_world.root / "project/build/-delete").touch()
    assert own_world.bash("cd build && find *").behavior == "ask"


def test_a_logged_reach_is_judged_like_a_fresh_one(own_world):
    open(f"{own_world.cwd}/src/".encode() + b"\xff.py", "w").close()
    policy = own_world.policy(deny=["Bash(rm *)", "Read(.env)"])
    for command in ("cat src/*.py", "ls | xargs rm", "cat .env", "x $Y", "sh -c ls*"):
        reach = own_world.reach(command)
        logged = msgspec.json.decode(msgspec.json.encode(reach), type=Reach)
        assert logged == reach == own_world.reach(command)
        assert judge(policy, own_world.BASH, logged) == judge(policy, own_world.BASH, reach)


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("echo " + "a" * 1_000_000, id="a megabyte"),
        pytest.param("$(" * 5000 + "a" + ")" * 5000, id="substitutions"),
        pytest.param("( " * 5000 + "a" + " )" * 5000, id="subshells"),
        pytest.param("a|" * 40_000, id="a broken pipeline"),
        pytest.param("eval " * 5000 + "a", id="evals"),
        pytest.param("sudo " * 5000 + "a", id="wrappers"),
        pytest.param("for a in {1..30}; do " * 10 + "b" + "; done" * 10, id="loops"),
    ],
)
def test_a_command_past_a_limit_is_not_trusted(world, command):
    assert world.reach(command).opaque
