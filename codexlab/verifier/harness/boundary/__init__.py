"""How values and calls cross between the tests' process and the sample's.

When a test calls `candidate([1, 2])`, `candidate` is a proxy. The call goes to the sample's process as JSON, with a
copy of the list. The answer brings back the result, and any change that the sample made to the list.

| module | job |
|---|---|
| `peer` | sends requests over the socket, and serves the other side's |
| `guard` | the peer on the tests' side, which trusts nothing that arrives |
| `wire` | turns values into JSON and back |
| `kinds`, `arrays` | the closed list of classes that cross by value |
| `shared` | keeps the two copies of a mutable value alike |
| `classes` | names classes to the other side |
| `mirrors` | local stand-ins for the other side's classes, whose instances forward what is done to them |

Three words recur. A twin is a class that both processes made from the same source, such as the prompt's `ListNode`.
A mirror is a class that stands for one which only the other process has. A proxy is an instance of a mirror that holds
no data of its own.
"""
