"""Threads, fork, the interpreter's exit and wrong arguments: what could hang or kill a process, each in its own."""

from pathlib import Path

REFERENCES = Path(__file__).parents[2] / "data" / "references"


def test_the_import_is_light(script):
    assert script("import effnet, sys; print({'numpy', 'PIL'} & set(sys.modules))") == "set()\n"


def test_threads_share_a_model_and_a_network(script, run, phantoms):
    script(
        """
        import sys, warnings
        from concurrent.futures import ThreadPoolExecutor
        import effnet, numpy as np

        warnings.simplefilter("ignore")
        model, paths = effnet.load(sys.argv[1]), effnet.list_images(sys.argv[2])[:16]
        alone = [model.predict(path) for path in paths]
        same = effnet.custom_op(lambda x: x)
        same.backward(lambda grad, output, x: grad * float(model.predict(paths[0]).sum()))

        def predict_or_step(index):
            if index % 2:
                weights = model.network.parameters()
                weights[0].numpy()
                try:
                    same(model.network(model.preprocess(paths[:2]))).sum().backward()
                    effnet.optim.SGD(weights, lr=0).step()
                except effnet.Error as error:  # another thread's step has come between
                    assert "in place" in str(error) or "has moved" in str(error)
            return model.predict(paths[index])

        with ThreadPoolExecutor(4) as pool:
            assert np.array_equal(list(pool.map(model.predict, paths)), alone)
            assert np.array_equal(list(pool.map(predict_or_step, range(16))), alone)
        """,
        run,
        phantoms,
    )


def test_forked_workers_predict_and_read_dicom(script, run):
    script(
        """
        import multiprocessing, sys, warnings
        from pathlib import Path
        import effnet, numpy as np

        warnings.simplefilter("ignore")
        model = effnet.load(sys.argv[1], skip_unreadable=True, quiet=True)
        files = [Path(sys.argv[2]) / name for name in ("8-bit.dcm", "inverse.dcm", "marked.dcm", "grey.png")] * 8

        def predict(file):
            return model.predict(file)

        def load_and_predict(file):
            return effnet.load(sys.argv[1]).predict(file)

        alone = [predict(file) for file in files]
        with multiprocessing.get_context("fork").Pool(3) as pool:
            np.testing.assert_array_equal(pool.map(predict, files, chunksize=1), alone)
            np.testing.assert_array_equal(pool.apply(load_and_predict, [files[3]]), alone[3])
        np.testing.assert_array_equal(predict(files[0]), alone[0])
        """,
        run,
        REFERENCES,
    )


def test_the_exit_with_objects_alive_and_daemons_at_work(script, run, phantoms, tmp_path):
    script(
        """
        import pathlib, sys, threading, time, warnings
        import effnet, numpy as np

        warnings.simplefilter("ignore")
        model = effnet.load(sys.argv[1])
        pending = effnet.custom_op(lambda x: x)(effnet.nn.Parameter([1.0]) * effnet.from_dlpack(np.ones(1, "f4")))
        view, block = pending.numpy(), effnet.nn.MBConv(8, 8)

        def forever(work):
            while True:
                work()

        for work in (
            lambda: model.predict(sys.argv[2]),
            lambda: block(np.ones((8, 16, 16, 8), "f4")).sum().backward(),
            lambda: effnet.train(sys.argv[2], "run", size=32, epochs=1000, quiet=True),
        ):
            threading.Thread(target=forever, args=[work], daemon=True).start()
        while not pathlib.Path("run/split.csv").exists():
            time.sleep(0.01)
        """,
        run,
        phantoms,
    )


def test_a_long_graph_is_freed_without_recursion(script):
    script(
        """
        import effnet

        total = effnet.nn.Parameter(1.0)
        for _ in range(100_000):
            total = total * 1
        del total
        """
    )


def test_wrong_arguments_raise(script):
    calls = script(
        """
        import inspect, random, warnings
        import effnet, numpy as np
        from effnet import nn, optim

        warnings.simplefilter("ignore")
        random.seed(0)
        shapes = [(), (3,), (2, 3), (3, 3), (3, 3, 8), (1, 1, 1, 8), (2, 5, 4, 8), (8, 2, 2, 8), (1,) * 9]
        tensors = [effnet.tensor(np.ones(shape), requires_grad=True) for shape in shapes]
        tensors += [effnet.tensor(np.full(shape, 7, kind)) for shape in shapes[:7:2] for kind in ("i4", "u1")]
        tensors += [effnet.from_dlpack(np.ones(shapes[6], "f2")), effnet.tensor(np.ones(shapes[6]), device="reference")]
        numbers = [-1, 0, 1, 2, 3, 8, 8, 8, 0.5, 2**31 - 1, 2**63, float("nan"), float("inf")]
        others = [None, "", "same", "a\\0", (), (1, 7), (0, 2, 1, 3), [], {}, ..., slice(1, 0), tensors[:3], object()]
        functions = [getattr(effnet, name) for name in effnet.__all__ if "nanobind" in str(type(getattr(effnet, name)))]
        functions = [each for each in functions if each is not effnet.set_threads]
        functions += [getattr(optim, name) for name in optim.__all__] + [getattr(nn, name) for name in nn.__all__]
        methods = [name for name in vars(effnet.Tensor) if name not in ("__new__", "__init__", "__module__", "__doc__")]

        def attempt(function, *arguments, **keywords):
            try:
                return function(*arguments, **keywords)
            except Exception:
                return None

        results = 0
        for _ in range(30_000):
            method = attempt(getattr, random.choice(tensors), random.choice(methods))
            function = random.choice([random.choice(functions), method])
            pool = numbers if inspect.isclass(function) and random.random() < 0.7 else tensors + numbers + others
            result = attempt(function, *random.choices(pool, k=random.randint(0, 3)))
            results += result is not None
            if isinstance(result, nn.Module):
                result = attempt(result, random.choice(tensors))
            attempt(lambda: result.step() if isinstance(result, optim.Optimizer) else result.sum().backward())
        print(results)
        """
    )
    assert int(calls) > 1000
