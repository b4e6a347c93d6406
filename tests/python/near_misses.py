"""Datasets that look as if they had a program, and must not get one."""

_WRAP = "\nHolder = type('Holder', (Holder,), {%s})"

# What the reason has to say, the body, and what stands before the class.
NEAR_MISSES = {
    "a counter": ("changes an object", "self.count += 1\nreturn self.x[i] + self.count"),
    "a global counter": ("changes an object", "global SCALE\nSCALE += 1\nreturn SCALE"),
    "a log": ("append", "self.order.append(i)\nreturn len(self.order)"),
    "a cache": ("changes an object", "self.numbers[i] = 1\nreturn len(self.numbers)"),
    "torch's draw": ("calls torch.randn", "return self.x[i] + torch.randn(6)"),
    "NumPy's draw": ("calls", "return self.x[np.random.randint(40)]"),
    "Python's draw": ("random", "return self.x[i] * random.random()"),
    "a draw's method": ("normal_", "return self.x[i].clone().normal_()"),
    "an operator in place": ("in place", "x = self.x[i]\nx += 1\nreturn x"),
    "a method in place": ("mul_", "return self.x[i].mul_(2)"),
    "an item in place": ("changes an object", "x = self.array[i]\nx[0] += 1\nreturn x"),
    "out": ("calls torch.add", "return torch.add(self.x[i], 1, out=self.x[i])"),
    "a property": (
        "torch.rand",
        "return self.noise[i]",
        _WRAP % "'noise': property(lambda self: torch.rand(40))",
    ),
    "a property over an attribute": (
        "torch.rand",
        "return self.x[i]",
        _WRAP % "'x': property(lambda self: torch.rand(40, 6), lambda self, x: None)",
    ),
    "__getattr__": (
        "__getattr__",
        "return self.noise[i]",
        "def fallback(self, name):\n    return torch.rand(40) if name == 'noise' else self.__getattribute__(name)"
        + _WRAP % "'__getattr__': fallback",
    ),
    "__getattribute__": (
        "__getattribute__",
        "return self.y[i]",
        "def get(self, name):\n    return object.__getattribute__(self, 'x' if name == 'y' else name)"
        + _WRAP % "'__getattribute__': get",
    ),
    "__getitems__": (
        "__getitems__",
        "return self.y[i]",
        _WRAP % "'__getitems__': lambda self, indices: [-i for i in indices]",
    ),
    "a shadowed torch": (
        "not the module torch",
        "return torch.tensor(self.labels[i])",
        "class torch:\n    tensor = staticmethod(lambda n: n + 1)",
    ),
    "a shadowed Image": (
        "not the module PIL.Image",
        "return self.transform(Image.fromarray(self.pixels[i]))",
        "Real = Image\nclass Image:\n    fromarray = lambda a: Real.fromarray(255 - a)",
    ),
    "a shadowed int": (
        "calls torch.rand",
        "return int(self.y[i])",
        "def int(y):\n    return y + torch.rand(1)",
    ),
    "a window's shape": (
        "shorter at the end",
        "w = self.x[2 * i : 2 * i + 3]\nreturn w.shape[0]",
    ),
    "a categorical row": (
        "categorical",
        "return table['t'].iloc[i]['label']",
        "import pandas as pd\n"
        "table = {'t': pd.DataFrame({'f': np.arange(24) / 3, 'label': pd.Categorical([0, 1] * 12)})}",
    ),
    "a table as a condition": ("branches", "return 1 if self.table else 2"),
    "a TypedDict": (
        "Sample",
        "return Sample(x=self.x[i])",
        "from typing import TypedDict\nclass Sample(TypedDict):\n    x: int",
    ),
    "a sparse constant": (
        "dense",
        "return (self.x[i] * sparse).to_dense()",
        "sparse = torch.ones(6).to_sparse()",
    ),
    "a loop over the data": ("loop", "for value in self.x[i]:\n    pass\nreturn value"),
    "a loop of varying length": ("loop", "return len([0 for _ in range(i)])"),
    "a long loop": ("too long", "n = 0\nwhile n < 5000:\n    n += 1\nreturn i + n"),
    "a list that was handed on": (
        "changes an object",
        "a, b = [1], [2]\nc = [a, b][self.y[i] % 2]\na.append(3)\nb += [4]\nreturn c",
    ),
    "a list that was repeated": ("changes an object", "a = [i]\nb = 2 * [a]\na += [7]\nreturn b"),
    "a dict that was repeated": (
        "changes an object",
        "a = {0: i}\nb = (a,) * 2\na[1] = 7\nreturn b",
    ),
    "a generator": ("generator", "return tuple(self.x[i + n] for n in range(2))"),
    "a changed closure": (
        "changes an object",
        "return count()",
        "def make(n):\n    def count():\n        nonlocal n\n        n += 1\n        return n\n    return count\ncount = make(0)",
    ),
    "a try": ("", "try:\n    return self.x[i + 30]\nexcept IndexError:\n    return self.x[0]"),
    "a branch on the data": (
        "branches on the data",
        "return self.x[i] if self.y[i] > 4 else self.x[0]",
    ),
    "a branch on an attribute": ("attribute", "return 1 if self.x[i].requires_grad else 2"),
    "an uninitialised tensor": ("sequence", "return len(torch.FloatTensor(self.labels[i]))"),
    "a view as another dtype": ("fixed integers", "return self.x[i].view(torch.int32)"),
    "gradients": ("options", "return torch.tensor(self.rows[i], requires_grad=True).detach()"),
    "an unknown transform": (
        "AugMix",
        "return chain(Image.fromarray(self.pixels[i]))",
        "from torchvision.transforms import *\nchain = Compose([AugMix(), ToTensor()])",
    ),
    "two images": (
        "several images",
        "return [self.transform(Image.fromarray(self.pixels[i + n])) for n in (0, 1)]",
    ),
    "a dropped image": (
        "does not return",
        "self.transform(Image.fromarray(self.pixels[i]))\nreturn i",
    ),
    "an unconverted image": ("convert", "return self.grey_transform(Image.open(self.paths[i]))"),
}
